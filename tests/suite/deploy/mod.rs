//! The files in deploy/, each checked with its own tool.
