"""`python -m eaformer_arch` is the `basicsr` command, in the form that torchrun starts."""

from .cli.basicsr import main

if __name__ == "__main__":
    main()
