FROM metroline:local
COPY . /project
# .dockerignore keeps these out. Without it, no image is made.
RUN for name in secrets data .env; do \
      if [ -e "/project/$name" ]; then echo "Add $name to .dockerignore." >&2; exit 1; fi; \
    done
