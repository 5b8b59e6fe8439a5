"""Repair plans.

The `*_fixes` modules guess, and `verify` keeps a guess only if the patched plan is judged better.
"""
