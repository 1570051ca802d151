"""The `fit` commands that the suites share, relative to the data folder."""

import shlex

FIT = {
    name: shlex.split(line)
    for name, line in {
        "watch_exercises": """watch_exercises/watch.csv.gz --target exercise --group subject --series recording
            --rate 50 --test "subject >= 8" --window 128 --hop 64""",
        "hapt": """'hapt/RawData/{sensor}_exp{run}_user{subject}.txt.gz' --columns x,y,z --rate 50
            --labels hapt/RawData/labels.txt --label-columns run,subject,activity,start,end
            --target activity --where "activity <= 6" --group subject
            --test "subject in (2,4,9,10,12,13,18,20,24)" --window 128 --hop 64""",
        "cwru": """'cwru/{fault}_{load}.mat' --channels '*DE_time' --rate 12000 --target fault
            --where "fault != 'Normal'" --test "load > 0" --window 1024 --hop 1024""",
    }.items()
}
