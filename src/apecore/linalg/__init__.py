"""Matrix products through cuBLAS, and solves through cuSOLVER."""
