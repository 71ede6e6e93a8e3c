"""What each node of an array graph costs on each CPU and GPU, and what each transfer costs.

`__init__.pyi` lists the public interface; the modules behind it are private. Each name is imported
on first use, so a scheduler that only loads a profile never loads PyTensor, MPI or CUDA.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
