"""The launcher that stands in front of gcc, g++ and nvcc in every build.

    build tool -> driver -> key -> (if no object has that key) supervisor -> compiler

A copy of this folder starts for every compile, so it imports only itself, relatively, and the standard library.
"""
