"""Fast forms of the few operations that stock PyTorch runs badly in very small transformers.

Numba compiles the CPU kernels and Triton the GPU one. Both bring their own compilers and cache their results.
"""
