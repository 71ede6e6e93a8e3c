"""All that knows Hugging Face's transformers library."""
