//! A fix goes through, whatever has become of the old version.
