"""Array maths in NumPy, tuned for the CPU.

Callers see images as ``(N, C, H, W)``. In here they are indexed and stored ``(C, H, W, N)``: with the batch innermost,
a window's pixels come in long contiguous runs, and each channel is one row of a matrix.
"""
