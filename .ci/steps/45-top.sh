use_python
need_debian tmux tmux
pytest tools/interop/test_top.py
