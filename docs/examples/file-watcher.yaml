type: file_watcher
watch_dir: ${DATA}/inbox
patterns: ["*.csv", "*.json"]
recursive: true
process_existing: true
move_after_process: ${DATA}/done
