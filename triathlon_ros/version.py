"""The release, which package.xml states too."""

__version__ = '0.6.0'
