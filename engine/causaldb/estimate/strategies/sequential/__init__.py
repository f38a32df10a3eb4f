"""Courses, joint treatments, mediation and dropout, by one sequential regression."""
