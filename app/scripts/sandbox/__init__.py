"""Run synchronous JavaScript under CPU and memory limits, with host calls as Python awaits.

The JavaScript engine is QuickJS compiled to WebAssembly. The limits are enforced by wasmtime,
underneath QuickJS, so they also stop a loop inside a built-in such as a regular expression.

Reading order:

    script.py      the public API and the pool of instances
    instance.py    one QuickJS instance: runs a request, enforces limits, resets its heap
    bootstrap.js   the JavaScript end of a request
    bridge.wat     moves JSON text between Python and QuickJS
    fiber.py       suspends and resumes WebAssembly (the only user of wasmtime's private API)
    runtime.py     the wasmtime engine, the compiled modules and the pre-emption timer
"""
