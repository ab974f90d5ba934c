//! A dot product, exported with C's calling convention.

/// # Safety
/// `x` and `y` must each point at `n` values.
#[no_mangle]
pub unsafe extern "C" fn dot(x: *const f32, y: *const f32, n: usize) -> f32 {
    let (x, y) = (std::slice::from_raw_parts(x, n), std::slice::from_raw_parts(y, n));
    let mut sums = [0.0f32; 16];
    for (xs, ys) in x.chunks_exact(16).zip(y.chunks_exact(16)) {
        for lane in 0..16 {
            sums[lane] += xs[lane] * ys[lane];
        }
    }
    let rest: f32 = (n - n % 16..n).map(|i| x[i] * y[i]).sum();
    sums.iter().sum::<f32>() + rest
}
