//! Credit-gated channels over one TCP connection.
