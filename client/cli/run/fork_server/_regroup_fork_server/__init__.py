"""The process that imports a script's libraries once, and from which its members are forked.

server           Starts, imports, and takes requests.
first_imports    What the script imports before it does anything else.
libraries        Which modules are installed, and which are the user's own.
fork_safety      Whether a fork of this process is as good as a new one.
environment      The variables, which differ between members.
member           From a fork to the script.
"""
