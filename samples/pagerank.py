"""PageRank by power iteration. The transposed product reads the CSR matrix as it is stored."""

import sys

import numpy as np
import scipy.sparse

import sdflow


def pagerank(links, damping=0.85, tolerance=1e-10, most_steps=200):
    """`links[i, j]` is the weight of the link from page i to page j. A page without links leads everywhere."""
    n = links.shape[0]
    outgoing = links @ np.ones(n)
    is_dead_end = outgoing == 0
    share = np.where(is_dead_end, 0.0, damping / np.where(is_dead_end, 1.0, outgoing))
    rank = np.full(n, 1 / n)
    for _ in range(most_steps):
        spread = (1 - damping + damping * (rank * is_dead_end).sum()) / n
        new = links.T @ (rank * share) + spread
        change = np.abs(new - rank).sum()
        rank[:] = new
        if change < tolerance:
            break
    return rank


def random_web(pages, links_a_page=8):
    """Pages with low numbers are the popular ones."""
    rng = np.random.default_rng(0)
    sources = rng.integers(0, pages, pages * links_a_page)
    targets = (pages * rng.random(len(sources)) ** 3).astype(int)
    return scipy.sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(pages, pages))


def main(target="cpu", pages=100_000, path=None):
    links = sdflow.read_tensor(path).to_scipy() if path else random_web(pages)
    rank = sdflow.program(pagerank, target=target)(links)
    for page in np.argsort(-rank)[:5]:
        print(f"page {page}: {rank[page]:.6f}")
    np.testing.assert_allclose(rank, pagerank(links), atol=1e-9)


if __name__ == "__main__":
    main(path=sys.argv[1] if len(sys.argv) > 1 else None)
