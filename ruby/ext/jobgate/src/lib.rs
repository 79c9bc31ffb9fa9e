//! The native part of the Ruby gem.
