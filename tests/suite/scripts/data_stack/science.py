import numpy as np
from scipy import (
    fft,
    integrate,
    interpolate,
    linalg,
    optimize,
    signal,
    sparse,
    spatial,
    special,
    stats,
)
from scipy.sparse.linalg import spsolve


def show(*values):
    print(*(np.round(value, 5) + 0 for value in values))


first, second = [5.1, 4.9, 6.2, 5.8, 6.0], [6.5, 7.1, 6.8, 5.9, 7.4]
show(*stats.ttest_ind(first, second), *stats.linregress(first, second), stats.norm.ppf(0.975))
show(stats.chi2_contingency([[12, 5], [7, 9]]).pvalue, stats.weightedtau(first, second).statistic)
show(stats.studentized_range.cdf(3.5, 3, 12), stats.qmc.discrepancy([[0.2], [0.7]], workers=4))

show(optimize.minimize(optimize.rosen, [0, 0], tol=1e-9).x.round(3))
show(optimize.curve_fit(lambda x, a, b: a * x + b, [0, 1, 2, 3], [1, 3, 5, 8])[0])
show(optimize.linprog([-1, -2], A_ub=[[1, 1], [0, 1]], b_ub=[4, 3]).x)
show(integrate.quad(np.exp, 0, 1)[0], integrate.solve_ivp(lambda t, y: -y, (0, 1), [1]).y[0, -1])
show(interpolate.CubicSpline([0, 1, 2, 3], [0, 1, 8, 27])(1.5), fft.dct([1, 2, 3]))

matrix = np.array([[4.0, 1.0], [2.0, 3.0]])
show(linalg.svdvals(matrix), linalg.expm(matrix), np.diag(linalg.schur(matrix)[0]))
show(spsolve(sparse.csc_array(matrix), [1, 2]), linalg.norm([3e200, 4e200]) / 1e200)

# Integers that scipy takes and returns have 64 bits.
wave = np.array([0, 2, 0, 3, 0, 1, 0])
peaks, _ = signal.find_peaks(wave, distance=2)
nearest = spatial.KDTree([[0], [5]]).query([[4]])[1]
widths = signal.peak_widths(wave, peaks, prominence_data=signal.peak_prominences(wave, peaks))
print(peaks * 2**31, widths[0], nearest * 2**31)
print(special.factorial([12], exact=True) ** 2, special.eval_hermite(np.arange(3), 2.0))
