FROM python:3.12-slim
WORKDIR /app
RUN chmod 777 /app
