import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import FromFunctionOp

import ape
from ape.graph.fingerprint import digest, digests_differ, fingerprint_of


def jobs_digest(op):
    x = pt.dvector("x")
    return fingerprint_of(ape.from_theano([x], op(x), {x: (3,)})).split("-")[2]


def test_only_digests_of_one_kind_can_differ():
    users = FromFunctionOp(np.exp, [pt.dvector], [pt.dvector], None)
    released = digest("whatever the first release made of a user's code")
    assert not digests_differ(released, jobs_digest(users))
    assert digests_differ(jobs_digest(users), jobs_digest(lambda x: users(pt.exp(x))))
    assert digests_differ(jobs_digest(pt.exp), jobs_digest(pt.sin))
    assert not digests_differ("", jobs_digest(pt.exp))
