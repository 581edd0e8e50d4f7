"""A sparse tensor of three modes times a vector: with the planner's schedule, and with one from TACO for a GPU."""

import numpy as np

import sdflow

EXPRESSION = "A(i,j) = B(i,j,k) * c(k)"

# Each thread takes 8 stored entries, whichever fibers they belong to, so that all have the same work.
BALANCED = """
    fuse(j,k,jk), fuse(i,jk,f), pos(f,fpos,B),
    split(fpos,block,fpos1,2048), split(fpos1,warp,fpos2,256), split(fpos2,thread,thread_nz,8),
    reorder(block,warp,thread,thread_nz),
    precompute(B(i,j,k)*c(k),thread_nz,thread_nz_pre), unroll(thread_nz_pre,8),
    parallelize(block,GPUBlock,IgnoreRaces), parallelize(warp,GPUWarp,IgnoreRaces),
    parallelize(thread,GPUThread,Atomics)
"""


def main(target="emulator"):
    rng, shape, entries = np.random.default_rng(0), (60, 50, 400), 10_000
    B = sdflow.SparseTensor([rng.integers(0, extent, entries) for extent in shape], rng.random(entries), shape, "sss")
    c = rng.random(shape[2])
    print(B)
    for schedule, where in ((None, "cpu"), (BALANCED, target)):
        ttv = sdflow.index_program(EXPRESSION, formats={"B": "sss"}, schedule=schedule, target=where)
        np.testing.assert_allclose(ttv(B=B, c=c), B.toarray() @ c)
        print(ttv.to_graph(B=B, c=c), end="\n\n")


if __name__ == "__main__":
    main()
