"""What `ape` may use of apecore, beyond the public names. import-linter holds it to this.

These modules only list names. They are not public, and may change in any release.
"""
