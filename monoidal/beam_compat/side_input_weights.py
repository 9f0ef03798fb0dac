"""Speeds up the weighing of side inputs for Beam's cache. Importing this module installs that.

By default, each weighing first collects the globals of every loaded module in order to exclude
them, which takes 4 ms. A decoded side input refers to none.
"""

from apache_beam.runners.worker import statecache

statecache.get_deep_size = statecache.objsize.ObjSizeSettings(
    filter_func=statecache._filter_func,
    get_referents_func=statecache._get_referents_func,
    get_size_func=statecache._size_func,
    exclude_modules_globals=False,
).get_deep_size
