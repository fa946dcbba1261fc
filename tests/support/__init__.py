"""Builders and checks that the black-box tests share."""
