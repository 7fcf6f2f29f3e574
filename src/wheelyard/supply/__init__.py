"""The ways to get a cell its wheel: reusing, compiling, adopting and listing a vendor's."""
