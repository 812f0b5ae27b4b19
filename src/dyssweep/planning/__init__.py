"""Expanding a sweep file into trials and studies, and computing which of them are pending."""
