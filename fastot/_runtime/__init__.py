"""Compile options and cache, threads, interruption, progress, memory and extras."""
