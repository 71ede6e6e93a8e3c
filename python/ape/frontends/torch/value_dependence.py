"""How the time of a PyTorch op depends on the values in its arguments, by the op's name."""

from ape.graph.protocols import ValueTrait


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Integers and masks may decide the work of any op that isn't elementwise. In these, floats do too.
DEPENDS_ON_FLOATS = _names(
    """argsort argwhere binomial bucketize grid_sampler grid_sampler_2d grid_sampler_3d histc
    histogram isin kthvalue linalg_eig linalg_eigh linalg_eigvals linalg_eigvalsh linalg_lstsq
    linalg_matrix_exp linalg_matrix_rank linalg_pinv linalg_svd linalg_svdvals matrix_exp median
    mode msort multinomial nanmedian nanquantile nms nonzero pinverse poisson quantile
    sample_dirichlet searchsorted sort standard_gamma svd topk unique unique2 unique_consecutive
    unique_dim"""
)
_SLOW_AT_EXTREMES = _names(
    """binary_cross_entropy binary_cross_entropy_with_logits celu cross_entropy_loss elu erf exp
    exp2 expm1 gelu glu gru log log10 log1p log2 log_sigmoid log_softmax logaddexp logaddexp2
    logcumsumexp logsumexp lstm mish rnn_tanh rsqrt safe_softmax scaled_dot_product_attention selu
    sigmoid silu softmax softplus sqrt tanh"""
)
# These choose a method, or a number of steps, by their arguments' magnitudes.
_BY_MAGNITUDE = _names(
    """acos acosh arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan atan2 atanh
    cos cosh digamma erfc erfinv float_power floor_divide fmod gcd i0 igamma igammac lcm lgamma
    logit mvlgamma polar polygamma pow remainder sin sinc sinh tan xlogy"""
)
_BRANCHING = _names(
    """argmax argmin cummax cummin masked_fill max max_pool1d max_pool2d max_pool2d_with_indices
    max_pool3d max_pool3d_with_indices min where"""
)


def value_traits(name: str, overload: str) -> tuple[ValueTrait, ...]:
    # A fixed power is nearly always a square or a cube, which is a multiplication.
    if name in _SLOW_AT_EXTREMES or (name, overload) == ("pow", "Tensor_Scalar"):
        return ("extremes",)
    if name in _BY_MAGNITUDE or name.startswith("special_") or overload == "Tensor_mode":
        return "extremes", "magnitude", "order"
    return ("order",) if name in _BRANCHING else ()
