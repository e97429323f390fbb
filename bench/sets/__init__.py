"""The sets of cases."""
