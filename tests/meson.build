# C tests.
