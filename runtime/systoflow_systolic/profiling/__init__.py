"""Instruments that show where cycles go: tables, timelines, waveforms and plots."""
