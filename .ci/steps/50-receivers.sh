use_python
need_debian promtool prometheus
need_debian tmux tmux
need_debian openssl openssl
need_debian node nodejs
need_debian tinyproxy tinyproxy-bin
need_debian microsocks microsocks
need_conda otel-tui otel-tui=0.7.1
need_conda nginx nginx
need_conda jaeger jaeger-all-in-one=1.31
pytest tools/interop/test_{nginx,prometheus,otlp_push,otlp_settings,traces,perfetto}.py
