"""The SIMD kernels that layers share: sweeps over arrays, the matrix product, stencils and the FFT."""
