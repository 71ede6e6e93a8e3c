"""The functions of the original APE (2012) that work on PyTensor or Theano graphs."""
