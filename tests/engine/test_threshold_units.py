from support import make_dataset, make_image, save_image


def test_near_duplicates_count_once_towards_a_thresholds_guarantee(tmp_path, run):
    make_dataset(tmp_path / "data/test", real_count=5, images_per_generator=1)
    for seed in range(100, 108):
        for quality in (80, 90, 95):
            path = tmp_path / "data/val/real" / f"{seed}-{quality}.jpg"
            save_image(make_image(seed, (96, 96), roughness=2), path, quality=quality)
    assert run().record.rows[0].threshold_reals == 8
