"""Linear regression for any array: NumPy, JAX and PyTorch, on CPU and GPU."""

from xpfit import metrics
from xpfit._errors import ConvergenceWarning, DivergenceError, RankWarning, Status
from xpfit._solvers.accumulator import Accumulator
from xpfit._solvers.fit import Fit
from xpfit._solvers.gradient_descent import gradient_descent
from xpfit._solvers.normal_equation import normal_equation
from xpfit._solvers.objective import GradientCheck, check_gradient, gradient, loss
from xpfit._solvers.storage import load
