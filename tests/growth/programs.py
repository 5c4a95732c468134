"""Programs that are small as graphs, and astronomical or very deep as trees.

Each formula runs on expressions and, as the oracle, on NumPy's arrays. `choose` is the `where` of
whichever it is given.
"""

import numpy as np

from irlab import te


def xorshift(x, i, choose, number):
    return x ^ (x << 13 if number % 2 else x >> 7)


def collatz(x, i, choose, number):
    return choose(x % 2 == 0, x // 2, x * 3 + 1)


def choices_by_index(x, i, choose, number):
    return choose(i % (number + 2) == 0, x + 1, x * 3)


def choice_and_after(x, i, choose, number):
    return choose(i < number % 7, x, 5) + x


def squares(x, i, choose, number):
    return x * x + 1


def deep_choices(x, i, choose, number):
    return choose(i == number, number, x)


FORMULAS = [xorshift, collatz, choices_by_index, choice_and_after, squares, deep_choices]
N = 12


def rounds_of(formula, rounds, x, i, choose):
    for number in range(rounds):
        x = formula(x, i, choose, number)
    return x


def on_data(formula, rounds):
    """The arguments of a program, its inputs, and its result."""
    A, a = te.placeholder((N,), "int32", name="A"), np.arange(3, 3 + N, dtype="int32")
    B = te.compute((N,), lambda i: rounds_of(formula, rounds, A[i], i, te.if_then_else), name="B")
    return [A, B], [a], rounds_of(formula, rounds, a, np.arange(N), np.where)


def doubled(q, least, most):
    return (q + q + 1) % 1009


def halves(q, least, most):
    return q // 2 + q % 5 * 3


def clamped(q, least, most):
    return least(q + 2, 40) + most(q - 3, 0) - q


def squared(q, least, most):
    return q * q % 97 + 2


INDEX_FORMULAS = [doubled, halves, clamped, squared]


def on_an_index(formula, rounds):
    def index(q, least, most):
        for _ in range(rounds):
            q = formula(q, least, most)
        return q % N

    A, a = te.placeholder((N,), "int32", name="A"), np.arange(3, 3 + N, dtype="int32")
    B = te.compute((N,), lambda i: A[index(i, te.min, te.max)], name="B")
    return [A, B], [a], a[index(np.arange(N), np.minimum, np.maximum)]


def conditions(rounds):
    def holds(x, i):
        cond = x > 4
        for number in range(rounds):
            cond = (cond | (i == number)) & (cond | (x < 9 + number))
        return cond

    A, a = te.placeholder((N,), "int32", name="A"), np.arange(3, 3 + N, dtype="int32")
    B = te.compute((N,), lambda i: te.if_then_else(holds(i + 3, i), A[i], 0), name="B")
    return [A, B], [a], np.where(holds(a, np.arange(N)), a, 0)


def unrounded_floats(rounds):
    def value(x):
        for _ in range(rounds):
            x = (x + x) * 0.5
        return x

    A, a = te.placeholder((N,), name="A"), np.arange(N, dtype="float32")
    B = te.compute((N,), lambda i: A[i] + value(i * 0.25), name="B")
    return [A, B], [a], a * 1.25
