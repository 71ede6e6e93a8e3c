"""The front end for PyTensor and Theano."""
