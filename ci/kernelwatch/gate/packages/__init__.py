"""Gives a revision the packages that it asks for, where those differ from another revision's."""
