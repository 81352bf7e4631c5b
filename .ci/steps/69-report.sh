use_python
need_debian chromium chromium fonts-dejavu-core
pytest tools/interop/test_report.py
