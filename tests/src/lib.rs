//! Fixtures for the black-box tests.
