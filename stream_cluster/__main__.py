from stream_cluster.cli.entry_point import run_cli

if __name__ == "__main__":
    run_cli()
