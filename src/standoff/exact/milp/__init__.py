"""Exact distances from mixed-integer solvers: HiGHS, Gurobi and MIPVerify.jl."""
