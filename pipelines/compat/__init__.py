"""Code that exists only to read what older releases stored, and to keep their keys valid."""
