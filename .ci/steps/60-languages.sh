use_python
need_debian cmake cmake make g++
need_debian pkg-config pkg-config
need_debian valgrind valgrind
maturin build --locked --out "$RINGTAP_TOOLS/wheel"
pip install --quiet --force-reinstall "$RINGTAP_TOOLS"/wheel/ringtap-*.whl
pytest tools/interop/test_{python,c}.py
