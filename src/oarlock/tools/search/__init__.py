"""The engine of Glob and Grep.

Python decides every result. ripgrep, where it is installed, only says which files are worth looking at, so it has to
name every file that could match and may name more. That is why results are the same with and without it.
"""
