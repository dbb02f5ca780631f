"""`cascade serve`: run the gate as an HTTP proxy."""

from argparse import Namespace

from cascade.cli.subcommands import EXIT_SUCCESS, Subparsers, add_command
lazy from cascade.serving.server import run_server
lazy from cascade.serving.worker import configure_logging


def register_commands(subparsers: Subparsers) -> None:
    parser = add_command(
        subparsers,
        "serve",
        "run the gate as an OpenAI and Anthropic proxy",
        _handle_serve,
    )
    parser.add_argument("--config", help="default: the nearest inference.toml")
    parser.add_argument("--port", type=int, help="default: 8090; 0 selects a free port")
    parser.add_argument(
        "--host", help="default: 127.0.0.1; a non-loopback host requires CASCADE_API_KEY"
    )
    parser.add_argument("--workers", type=int, metavar="N", help="processes; default: 1")
    parser.add_argument(
        "--application", metavar="NAME", help="serve only [applications.NAME]; default: all"
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="serve the top tier's answers, and log what the gate would have done",
    )


def _handle_serve(arguments: Namespace) -> int:
    configure_logging()
    run_server(
        arguments.config,
        host=arguments.host,
        port=arguments.port,
        workers=arguments.workers,
        application=arguments.application,
        dry_run=arguments.dry_run,
    )
    return EXIT_SUCCESS
