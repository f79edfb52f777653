# Julia for MIPVerify.jl. Its environment is apart, as conda's Python is statically linked and so
# starts Julia slowly. Put its bin folder last on the path, then set up julia/Project.toml.
name: standoff-julia
channels: [conda-forge]
dependencies:
  - julia=1.12
