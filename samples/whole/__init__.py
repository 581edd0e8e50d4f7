"""Whole programs that know nothing of sdflow, and compile from their `main`. `python -m samples.whole` times them."""

from samples.whole import dynamics, neutrons, orbits, plasma, tracking, training

PROGRAMS = {
    module.__name__.rpartition(".")[2]: module.main
    for module in (neutrons, plasma, training, dynamics, orbits, tracking)
}
