FROM python:3.11-slim
RUN useradd --create-home --uid 1000 user
COPY *.whl /wheels/
RUN pip install --no-cache-dir "$(ls /wheels/*.whl)[web]"
USER user
WORKDIR /home/user
RUN python -c "import kgd; kgd.load()"
CMD ["kgd", "chat", "--web", "--host", "0.0.0.0", "--port", "7860"]
