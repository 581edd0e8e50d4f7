"""A workspace grows with the entries, and not with the side."""

import numpy as np
import pytest
import scipy.sparse as sp

from sdflow import SparseTensor, index_program

SIDE = 10**12


@pytest.mark.parametrize(("target", "format_", "side"), [("cpu", "ss", 150), ("interpreter", "uq", 12)])
def test_a_product_at_a_huge_side(target, format_, side):
    rng = np.random.default_rng(0)
    A, B = (sp.random_array((side, side), density=6 / side, rng=rng) for _ in range(2))
    places = np.sort(rng.choice(SIDE // 2, side, replace=False)) + SIDE // 2
    places[:4] = np.arange(4) * (2**31 - 1)  # these collide
    operands = [SparseTensor(places[np.array(x.coords)], x.data, (SIDE, SIDE), format_) for x in (A, B)]
    product = index_program("C(i,k) = A(i,j) * B(j,k) + A(i,k)", {"C": format_}, target=target)(*operands)
    expected = (A @ B + A).tocoo()
    expected.sum_duplicates()
    np.testing.assert_array_equal(product.entries()[0], places[np.array(expected.coords)])
    np.testing.assert_allclose(product.values, expected.data)


def test_short_and_long_rows_are_sorted():
    rng = np.random.default_rng(0)
    A = sp.csr_array(np.tri(30, k=-1))
    B = sp.random_array((30, 700), density=0.04, format="csr", rng=rng)
    product = index_program("C(i,k) = A(i,j) * B(j,k)", {"C": "ds"})(A, B)
    expected = (A @ B).sorted_indices()
    np.testing.assert_array_equal(product.indices, expected.indices)
    np.testing.assert_allclose(product.data, expected.data)
