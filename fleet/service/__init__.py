"""Internal. Every operation on a fleet, written once.

An operation is a function whose first argument is the `Caller`. It decides what that caller may see and
do, and returns values from `fleet.views`. The command line, Python, HTTP and the console only translate.
The folders group operations by what they are for, and the modules beside them are what the groups share.
"""
